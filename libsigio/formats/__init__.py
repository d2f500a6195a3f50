"""The records and text formats that the commands exchange."""
