"""What a run stores, and the migrations from earlier versions of it."""
