"""One fitted codec for each column. The same codec serves training, evaluation, prediction and export."""
