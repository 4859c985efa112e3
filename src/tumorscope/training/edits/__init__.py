"""Edits to single training slices, so that only a lesion can explain a label.

Every tumor slice in the public data is contrast T1 and most healthy ones are not. Removing
lesions and adding them gives each sequence both labels.
"""
