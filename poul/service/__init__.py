"""`poul serve`: erasure requests over HTTP, from their arrival to the release that honours them."""
