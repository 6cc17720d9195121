"""One file for each command. `cli.main` lists them."""
