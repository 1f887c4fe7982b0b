"""From the compact evidence of a certificate to all that the kernel wants to see, and to queries for export."""
