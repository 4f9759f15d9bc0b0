"""Tables and point files, in and out."""
