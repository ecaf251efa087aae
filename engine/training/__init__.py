"""Plans a training run's memory, and measures real steps to compare with the plan.

`predict` traces a few layers on fake tensors, `simulate` replays those traces as a whole run on one device, and `plan`
searches through runs. `measure` takes real steps. `step` holds what the traced and the real step share.
"""
