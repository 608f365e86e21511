"""The rules that turn a run's counts into a verdict. They touch no file, clock or network.

Start with these, in the order in which a run uses them:

- `baseline.criteria` works out from earlier runs what is expected of each case.
- `tally` counts trials as they end.
- `sampler` says which extra trials to take.
- `table` has the states of a case, and decides between them beside a base commit.
- `verdict` applies every rule. A rule yields a `Reason` or a warning, already worded.

`against` tests a case beside its base commit, and `regression.examination` against stored counts.
`regression.findings` joins the two. docs/baselines.md and docs/statistics.md describe the methods.
"""
