//! Models saved as embedders, rerankers and classifiers.
