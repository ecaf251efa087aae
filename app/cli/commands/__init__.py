"""The commands, in a module for each topic. `options.with_request_options` gives each its request's flags."""
