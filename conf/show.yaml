# Print the games, puzzles, documents or problems of a folder, one JSON object a line.

input: ???             # a games, puzzles, text or problems folder
split: null            # only this split: train, val, test, mine (games) or sft (problems)
summary: false         # print counts, histograms and what was dropped instead
