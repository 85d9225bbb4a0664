//! Which tokens may come next: a schema as fields, and their answers as a token trie.
