"""Records a training run from inside its own process. It needs torch alone."""
