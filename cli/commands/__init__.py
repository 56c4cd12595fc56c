"""One module a command. Each defines `command`, and imports torch only inside it."""
