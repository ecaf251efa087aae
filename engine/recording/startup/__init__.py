"""The folder that `weighbridge record` puts on PYTHONPATH. It must hold nothing but `sitecustomize`."""
