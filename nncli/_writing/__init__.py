"""Write to the terminal and to files, for every command.

Each command's report has `describe`, which gives the JSON document, and `show`, which prints that
document as tables. So the two formats cannot disagree.
"""
