"""The `marglik` command: flags and printing only.

`commands` has one file for each command, and `options` the flags that they share.
"""
