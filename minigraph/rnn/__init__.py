"""`mx.rnn`: recurrent cells that build symbols, and sentences in buckets."""
