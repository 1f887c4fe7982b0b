"""What is asked, the evidence for an answer, and the verdict that carries it."""
