"""The blend: score(u, j) = shared(j) + personal(u, j), two small networks trained on the stream."""
