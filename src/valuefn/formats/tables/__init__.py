"""Tables as people save them. Nothing here knows what a model is."""
