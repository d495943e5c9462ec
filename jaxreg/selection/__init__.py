"""Choosing λ: cross-validation, leave-one-out and information criteria."""
