"""The desktop's side of the browser: the site, its export, the notebook and the headless driver."""
