-- The labels that have messages set aside. items.lua changes them.
local labels

-- Maps each label to {what holds it, its last turn}.
local function all_labels()
  if not labels then
    labels = fields_of(call('HGETALL', labels_hash))
    for label, packed in pairs(labels) do
      labels[label] = cmsgpack.unpack(packed)
    end
  end
  return labels
end

