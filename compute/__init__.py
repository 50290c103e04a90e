"""Everything that produces rows."""
