"""`poul witness`: follows logs, cosigns each head that continues the last, and keeps the proof of a fork."""
