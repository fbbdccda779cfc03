# Check a folder's files and scores, and that no held-out puzzle was trained on.

input: ???             # any finished folder, or a study
puzzles: []            # more puzzles or problems folders to check against, besides the input's own
recompute: false       # also run every evaluation again and compare the scores; this needs its device

# A recomputed pass@1 may differ by half a point, since rounding can flip a sampled token. In bf16 it may also
# differ by four standard errors of sampling, which on a small set catches only a large error.
