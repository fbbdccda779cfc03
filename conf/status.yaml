# Show the progress of a study: which of its commands are done, running or failed.
input: ???  # a study's folder, or the folder of any one command

# The states:
#   done      finished with the study's current settings. TROUBLE follows if one of its checks found a fault
#   running   with its step and time left, where it has steps
#   queued    not begun, or its result will be replaced
#   stopped   begun, and resumes when the study is run again
#   failed    with the cause and the log
#   blocked   it needs a node that has failed or is damaged
#   damaged   a file is gone or cannot be read. Restore it, or redo its stage with rerun_from=
