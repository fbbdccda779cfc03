# Print the games or puzzles of a folder, one JSON object a line.

input: ???             # a games or puzzles folder
split: null            # only this split: train, val, mine (games) or test (puzzles)
summary: false         # print counts, histograms and what was dropped instead
