"""One module or folder per outside program; `registry` says which one owns a path."""
