"""From the database of poul 0.2 to today's. Its receipts are files, and are taken in as any others."""

SET_ASIDE = """
ALTER TABLE runs RENAME TO old_runs;
ALTER TABLE requests RENAME TO old_requests;
ALTER TABLE callbacks RENAME TO old_callbacks;
"""

# A `drafted` request was never acknowledged, and only a receipt shows which of its entries reached a log.
# It is held until it is sent again. The days are filled in when each log is read.
FROM_VERSION_1 = """
DELETE FROM links WHERE NOT is_kept(receipt)
    AND request IN (SELECT id FROM old_requests WHERE status = 'drafted');
DELETE FROM old_requests WHERE status = 'drafted' AND id NOT IN (SELECT request FROM links);
INSERT INTO runs SELECT origin, origin, NULL, NULL, NULL, 0, release, served, NULL, 0, next_batch,
    batch_seconds FROM old_runs;
INSERT INTO requests SELECT id, NULL, 'release 2', outcome, NULL, received, date(received, 'unixepoch'),
    date(received, 'unixepoch', '+28 days'), expected, '[]',
    CASE status WHEN 'drafted' THEN (SELECT '["' || group_concat(origin, '","') || '"]' FROM old_runs)
    ELSE '[]' END FROM old_requests;
INSERT INTO asks SELECT request, asker_of(origin, entry), records > 0 FROM links;
INSERT OR IGNORE INTO entries (origin, entry, asker, records, needs, retrained, deployed)
    SELECT origin, entry, asker_of(origin, entry), records, entry + 1, day, day FROM (
        SELECT origin, entry, records, CASE WHEN entry < served THEN date(received, 'unixepoch') END AS day
        FROM links JOIN old_runs USING (origin) JOIN old_requests ON id = request);
INSERT INTO callbacks SELECT request, url, sent, failures, due, NULL, NULL FROM old_callbacks;
DROP TABLE old_runs; DROP TABLE old_requests; DROP TABLE old_callbacks; DROP TABLE links;
"""
