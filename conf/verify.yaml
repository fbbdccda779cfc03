# Check a folder's or study's files, and that no held-out puzzle's position was trained on.

input: ???             # any finished folder, or a study
puzzles: []            # puzzles folders to check against, beside those that the input was made with
