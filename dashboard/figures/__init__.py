"""What a figure is, and the figures and chart parts that belong to no experiment. Nothing here imports Streamlit.

`figure.py` defines `Figure`: a query with its sentence, chart, caveat and table. Any figure at the top level of a
module here, or in an experiment's `figures`, is found by the report and by Compare runs. `display.py` says how the
Workbench offers a single-prompt experiment. `forest.py` draws many claims at once. `palette.py` has the colours, and
`marks.py` makes tokens safe to show.
"""
