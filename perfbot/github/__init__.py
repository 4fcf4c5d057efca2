"""Events, comments and statuses. Importing this package stays cheap: PyGithub loads where it is used."""
