"""Reading a store: the reader, the catalog, and the guard on users' SQL."""
