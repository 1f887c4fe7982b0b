"""Everything that looks for evidence or explains it. Nothing here can make a verdict."""
