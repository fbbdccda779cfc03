# Check a folder's or study's files and scores, and that no held-out problem was trained on.

input: ???             # any finished folder, or a study
puzzles: []            # puzzles or problems folders to check against, beside those that the input was made with
recompute: false       # also run each scored model again, and compare; this needs its device
