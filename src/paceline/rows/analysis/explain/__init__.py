"""Which inputs a model rests on, and which moved one prediction. All of it is asked of the whole blend."""
