"""R's formulas: text to a tree, the tree to terms, and terms to the columns of a matrix."""
