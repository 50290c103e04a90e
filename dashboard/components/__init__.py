"""The parts that pages are built from. These modules call Streamlit, and name no experiment.

A page keeps all its state in the URL (`address.py`), and `controls.py` has widgets that are tied to it. `context.py`
gives the chosen run and cached queries on it. `layout.py` draws a title and tabs, `widgets.py` a figure, `table.py` a
table and `claims.py` claims. `live.py` asks the worker for a job and waits for it, and `request_page.py` builds a whole
page around a form for such jobs.
"""
