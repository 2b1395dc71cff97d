"""The learner `network/1`: a program of tensor operators, trained by gradient descent."""
