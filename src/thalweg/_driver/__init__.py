"""What all problems share: options in, a change of units, the outer loop, and a result out."""
