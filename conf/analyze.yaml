# Show what RL changed, whether reflection corrects mistakes, and how skills combine.
defaults:
  - _runtime
  - _tracking
  - _self_

analysis: ???  # policy, board, traces, reflection, skills, or your own as module:function
init: ???  # the folder of the model to analyse, usually from rl
puzzles: ???  # a puzzles folder
out: ???
before: null  # the earlier model to compare with (not for skills); null: init before its RL
compare: []  # for reflection and skills: other models, fine-tuned in other ways
split: val  # val, test or train
source: null  # use only puzzles from one source, such as mined; null: pool all sources
limit: null  # use at most this many puzzles from each source; null: all
samples: 16  # rollouts for each puzzle; also the largest k of pass@k, and the largest vote
temperature: 1.0
max_new_tokens: null  # token limit of a response, with the opponent's replies; null: enough for the model's traces and these puzzles
traces: 16  # for policy: sampled traces to average over, at most samples; 0: use an empty trace
engine: stockfish  # for traces: a UCI engine that ranks moves, if it is installed; null: no ranks
engine_depth: 8  # the engine's search depth
combinations: []  # for skills: ones to score separately, as in [pin+sacrifice]; held-out ones always are
seed: 0

# In result.json, a figure x has its 95% interval as x_ci, over the choice of puzzles, and is null if the data
# cannot determine it. Most figures are given `before` and `after` RL, with their `change`, paired by puzzle.
#
# policy: the distribution over legal first moves. All mates count as one move, as do spellings with x, + and #.
#   alpha, explained     the power of the earlier policy that is closest to the later (at most 5), and the share
#                        of their Jensen-Shannon divergence that it removes. alpha_median fits each puzzle alone
#   beta, beta_r2        a regression of the later centred log-probabilities on the earlier
#   categories, categories_by_bin    shares of puzzles; overall and by_bin add intervals. The correct move:
#     ground_truth_amplification   stayed in the top 3, and grew
#     tail_discovery, top_k_correction    entered the top 3, from under 5% or from more
#     ground_truth_regression      left the top 3
#     wrong_mode_amplification     stayed outside, and the earlier favourite grew and is still in the top 3
#   change               in pass@k, with the shares of puzzles gained and lost
#   null                 the same figures when nothing has changed: the model against itself, with other traces
#
# board: a ridge probe for each square's content, fitted on 3/5 of the puzzles' games. 1/5 picks the layer.
#   probe_accuracy, layer, by_layer    on the last fifth
#   random_init, over_random_init, commonest_piece    the controls, and the lead over the first
#
# traces: for search trees, whose lines are merged into a prefix tree of moves.
#   nodes, depth, first_moves, branching, leaves_per_depth, revisit_rate, illegal_rate    its size and shape
#   dfs_consistency      Kendall's τ between the order of first visits and preorder
#   coverage@k           whether a legal line has the solver's first k moves
#   rank_ply_1, rank_ply_2, rank_answer    the engine's ranks, from 0 (best) to 1
#   answer_in_trace, copies_mark    whether the answer is a candidate, or the only one whose line ends in #
#   first_move_accuracy, first_move_by_mark    the model, and a rule that copies a candidate marked #
#   choice_accuracy, choice_by_mark, choice_at_random    where a trace has a right and a wrong candidate
#   same_trace_*, swapped_trace_*, cut_trace_*    accuracy, changes_answer and cost, when the model answers
#                        again after its own trace, another puzzle's, or none
#
# reflection: give a model of that format as init, and ones of tree and marked_answer as compare.
#   reflection, tree, marked_answer, think_again, vote_of_k, vote_at_equal_tokens    each method's accuracy,
#                        tokens and less_reflection. think_again makes the tree model go on where it would stop
#   wrong_to_right, right_to_wrong, net_correction    what revising does to the first move
#   check_is_true, passes_right, passes_wrong    the check tells something only if the last two differ
#   caveats              how the models' pretraining, SFT tokens or RL differ
#
# skills: Lichess's themes, grouped as mating_pattern, double_attack, pin, sacrifice, king_attack, pawn_play,
# quiet_play, capture and other. Rules find 15 themes in puzzles that have no labels.
#   by_count             accuracy by the number of skills; controlled adjusts for source, rating and length.
#                        excess is observed minus independent, the product of each skill's own effect
#   models.*.groups, groups_before_rl    each model's accuracy and lead on each combination
#   exemplars, naming_accuracy    for format=skill: with a named, true or random example, or none
#   calibration_error, auroc, reliability, voting_gain    how well agreement between rollouts predicts success
#   rule_agreement, rule_agreement_on_mates    the rules against Lichess's labels
