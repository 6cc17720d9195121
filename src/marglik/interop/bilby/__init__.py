"""bilby's priors and likelihood as a marglik model. The plug-in itself is `bilby_sampler`."""
