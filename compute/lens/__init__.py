"""The Jacobian lens: fitting, files, readout and the hosted API."""
