"""Run the user's code where it cannot change their files.

Every statement of theirs is run, and its writes are given somewhere harmless to go. `scratch` is a copy of the working
folder, which takes all relative paths. `writes` watches what Python does to any other path, and `landlock` has Linux
refuse the same to C and to subprocesses. `open_files` deals with files that were opened before the check. `box` puts
these together, and is all that the rest of the package uses.
"""
