"""What a decoder does on one word, for people. None of it is evidence."""
