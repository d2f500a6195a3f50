"""Records, archives and outside programs' files, shared by every sigmelt command."""
