-- Puts every waiting message where the first release receives from. Run it once the last later server has stopped.
-- Messages keep their order, their attempts and their due times. Finished messages, notes and unique keys are deleted, since
-- the first release would keep them for good.
BEGIN IMMEDIATE;

UPDATE brimful_waiting AS w SET blocked = 1, due = l.due
FROM brimful_messages m CROSS JOIN brimful_lanes l
WHERE w.blocked NOT IN (0, 1) AND m.number = w.message AND l.grp = w.grp AND l.key = m.key AND l.position = w.position
  AND EXISTS (SELECT 1 FROM brimful_lanes WHERE grp = l.grp AND key = l.key AND position < l.position);

UPDATE brimful_waiting SET blocked = 0 WHERE blocked NOT IN (0, 1);

DELETE FROM brimful_key_subqueues;

DELETE FROM brimful_finished;

DELETE FROM brimful_notes;

DELETE FROM brimful_unique_keys;

COMMIT;
