# Fit a scaling law to runs, and test whether pretraining loss predicts accuracy after RL.
input: ???  # a study's folder (finished or not) or a CSV of runs; [a,b] compares several
out: out/fit
arm: null  # the arm (post-training recipe) that the verdict is about; null: main, or else the first
reference_flops: null  # the RL compute at which to compare runs; null: the most that all reached
margin: null  # a difference in accuracy too small to matter; null: the input's own, or else 0.02

# A table has a row for each run and RL checkpoint. Accuracies are fractions, or have a % sign.
#   run, params, tokens, val_loss    required. With no more than these, only the law for loss is fitted
#   rl_flops, accuracy   of the checkpoint. The model that RL starts from has rl_flops 0
#   trunk, data_order    names shared by branches of one pretraining run, and by runs that read the data in one
#                        order. Without trunk, models are independent. Without data_order, seed stands for it
#   weights              a hash of the pretrained weights. Runs that share it are one model
#   model, seed, variant, target_loss    the size's name, the repeat, the way of pretraining, and the loss aimed at
#   arm, probe           the post-training recipe (main); true to leave the run out, and predict it
#   rollouts, sft_flops  to compare at equal rollouts; for plan's budget
#   pass_at_k and k, coverage and coverage_k, solution_logprob, legal_rate, probe_accuracy    rivals of loss
#   chance, fixed_answer, random_check, safe_check    baselines
#   accuracy_low, accuracy_high, accuracy_SOURCE, rare_accuracy, legal_move_accuracy, trace_truth    further scores
#   trouble, code        what went wrong, and the versions of the code, separated by commas
#   val_set, test_set, split    the table is refused if they differ; without test_set, if chance does
#   synthetic, may_be_contaminated    they label every result
#
# result.json. An estimate is {value, low, high}, and what the data cannot determine is null.
#   questions            level, beyond_sft and loss_is_enough, each with answer, sentence, effect and next_step.
#                        The second adds mean_gain and beyond_scores; the third baseline, variants and size
#   verdict, sentence, rivals_sentence, next_step, judged_at_equal, margin, trunks, data_orders
#   spearman             of loss with accuracy at the last checkpoint
#   held_out_rmse        of the whole law, over a held-out run's checkpoints. held_out also holds out trunks and sizes
#   coefficients         of the law's level, slope and loss
#   rivals               the held-out errors of the competing predictors
#   size_at_equal_loss   what a model ten times as large gains
#   seeds                the standard deviation between seeds
#   final, gain, equal_flops, equal_rollouts, test_sets    each outcome against loss, with its curve and trend_p
#   runs, probes, other_arms    each run's level, slope and ceiling; predictions; paired differences (paired_by)
#   labels, notes, missing_runs, data_origin    read these before you quote any of it
# rows.json has the table that was fitted.
