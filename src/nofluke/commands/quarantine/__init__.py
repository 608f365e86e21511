"""Put entries into force, review them and change them."""
