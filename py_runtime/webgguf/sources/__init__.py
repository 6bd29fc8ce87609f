"""From a name or a URL to a local file: the Hub, downloads and the cache."""
