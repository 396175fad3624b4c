"""Plants mistakes in real LibTorch programs, and scores what layerdiff says about them."""
