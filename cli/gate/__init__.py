"""The reviewer's routine for one change. Every path in here counts from the repository's root."""
